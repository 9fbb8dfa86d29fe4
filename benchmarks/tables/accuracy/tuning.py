"""The tables on which settings are chosen. None of their sources is among the published tables'."""

from functools import partial

import pandas as pd

from benchmarks.tables.accuracy.tables import Recipe, long_form, quarters

Panel = partial(Recipe, calendar=True)


def totals(rows: pd.DataFrame, task: str, value: str, period: str, first: str, steps: int) -> pd.DataFrame:
    """Sums by task and period, with zeros where a task has no row."""
    dates = pd.to_datetime(rows["date"].str[:10]).dt.to_period(period).dt.start_time
    sums = rows.groupby([dates, task])[value].sum().unstack(fill_value=0)
    return sums[first:].head(steps).melt(value_name=value, ignore_index=False).reset_index()


def births(period: str, first: str, steps: int) -> Recipe:
    reshape = partial(totals, task="state", value="births", period=period, first=first, steps=steps)
    return Panel("mosaicData::Birthdays", "count", "state @date births", reshape)


def pizzas(period: str, first: str, steps: int) -> Recipe:
    def reshape(rows: pd.DataFrame) -> pd.DataFrame:
        return totals(rows.assign(sold=1), "name", "sold", period, first, steps)

    return Panel("gt::pizzaplace", "count", "name @date sold", reshape)


def side_by_side(rows: pd.DataFrame, first: str, step: str) -> pd.DataFrame:
    """A table with one column for each series and no dates, made long."""
    rows = rows.drop(columns="rownames", errors="ignore")
    dated = rows.assign(date=pd.date_range(first, periods=len(rows), freq=step))
    return dated.melt("date", var_name="series")


def dated_flights(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(date=pd.to_datetime(rows[["year", "month", "day"]]).astype(str), flights=1)


def delays(rows: pd.DataFrame) -> pd.DataFrame:
    means = (
        dated_flights(rows.query("month < 6")).groupby(["carrier", "date"], as_index=False).dep_delay.mean()
    )
    return with_dates(means)


def employment(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(date=pd.to_datetime(rows.Month, format="%Y %b")).query("'2010' <= date < '2018'")


def with_dates(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(date=pd.to_datetime(rows["date"]))


def inmates(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(series=rows.state + rows.gender + rows.legal, date=pd.to_datetime(rows.t))


def after(column: str, value: float):
    return lambda rows: rows[rows[column] > value]


def named(column: str):
    """A reshaping that turns a column of numbers into the names that they are."""
    return lambda rows: rows.assign(**{column: column + rows[column].astype(str)})


GROUPED = {
    "soybeans": Recipe("nlme::Soybean", "amount", "Plot @Time Variety weight"),
    "rats": Recipe("nlme::BodyWeight", "amount", "Rat @Time Diet weight", named("Diet")),
    "home_prices": Recipe(
        "modeldata::ames", "amount", "Neighborhood Gr_Liv_Area Year_Built Bldg_Type Sale_Price"
    ),
    "fares": Recipe("wooldridge::airfare", "amount", "id @year dist passen fare"),
    "indomethacin": Recipe("datasets::Indometh", "amount", "Subject @time conc"),
    "fruits": Recipe("lme4::Arabidopsis", "count", "gen nutrient amd status total.fruits"),
    "hospital_stays": Recipe("COUNT::medpar", "count", "provnum hmo died age80 type los"),
    "goals": Recipe(
        "vcd::Bundesliga",
        "count",
        "HomeTeam AwayTeam Round HomeGoals",
        lambda rows: rows.query("Year > 2005"),
    ),
    "weight_loss": Recipe(
        "carData::WeightLoss",
        "count",
        "id @month group pounds",
        partial(long_form, times={"wl1": 1, "wl2": 2, "wl3": 3}, time="month", target="pounds"),
    ),
    "lectures": Recipe("lme4::InstEval", "scale", "d studage lectage service y"),
    "housing": Recipe("multgee::housing", "scale", "id @time sec y"),
    "chemistry": Recipe("mlmRev::Chem97", "scale", "school gender gcsescore score"),
    "coursework": Recipe("mlmRev::Gcsemv", "scale", "school gender written course"),
    "boys": Recipe("nlme::Oxboys", "number", "Subject @age height"),
    "exams": Recipe("mlmRev::Exam", "number", "school standLRT sex intake normexam"),
    "log_wages": Recipe("plm::Males", "number", "nr @year school union married wage"),
}

YEARLY = {
    "road_deaths": Panel("AER::Fatalities", "count", "state @year unemp beertax pop fatal"),
    "investment": Panel("AER::Grunfeld", "amount", "firm @year value capital invest"),
    "state_product": Panel("plm::Produc", "amount", "state @year emp unemp gsp"),
    "cigarettes": Panel("plm::Cigar", "amount", "state @year price ndi sales"),
    "petrol": Panel("AER::OECDGas", "number", "country @year income price gas"),
    "wages": Panel("AER::PSID7682", "amount", "id @year experience education gender wage"),
    "murders": Panel("wooldridge::countymurders", "count", "countyid @year popul murders"),
    "prisoners": Panel("causaldata::texas", "amount", "state @year bmprison"),
    "infant_deaths": Panel(
        "dslabs::gapminder",
        "amount",
        "country @year continent infant_mortality",
        lambda rows: rows.query("year > 1985"),
    ),
    "votes": Panel("pscl::presidentialElections", "scale", "state @year south demVote"),
    "claims": Panel("wooldridge::ezunem", "count", "city @year ez uclms"),
    "town_spending": Panel("AER::Municipalities", "amount", "municipality @year grants expenditures"),
    "savings": Panel("plm::SumHes", "number", "country @year opec sr"),
    "belt_use": Panel("AER::USSeatBelts", "scale", "state @year enforce seatbelt"),
    "gas_use": Panel("AER::NaturalGas", "amount", "state @year price heating consumption"),
    "airline_costs": Panel("AER::USAirlines", "amount", "firm @year output price cost"),
    "county_crime": Panel("plm::Crime", "amount", "county @year prbarr density crmrte"),
    "spanish_firms": Panel("plm::Snmesp", "number", "firm @year w k n"),
    "patents": Panel("sandwich::InstInnovation", "count", "company @year sales patents"),
    "robberies": Panel("causaldata::castle", "amount", "sid @year robbery"),
    "tuberculosis": Panel("tidyr::who", "count", "country @year new_sp_m3544", after("year", 1994)),
    "horse_kicks": Panel("vcd::VonBort", "count", "corps @year deaths"),
    "life_spans": Panel("stevedata::wbd_example", "number", "country @year lifeexp"),
}

WITHIN_YEARS = {
    "visitor_nights": Panel(
        "fpp2::visnights", "amount", "series @date value", partial(side_by_side, first="1998", step="QS")
    ),
    "arrivals": Panel(
        "fpp3::aus_arrivals",
        "count",
        "Origin @date Arrivals",
        lambda rows: rows.assign(date=quarters(rows.Quarter)).query("date >= '1995'"),
    ),
    "exchange_rates": Panel(
        "plm::Parity", "number", "country @time ls", lambda rows: rows.query("time > 50")
    ),
    "employment": Panel("fpp3::us_employment", "amount", "Series_ID @date Employed", employment),
    "monthly_births": births("M", "1975", 72),
    "price_indices": Panel(
        "stevedata::LTPT",
        "amount",
        "category @date value",
        lambda rows: with_dates(rows).query("date > '2008'"),
    ),
    "casualties": Panel(
        "datasets::Seatbelts",
        "count",
        "series @date value",
        lambda rows: side_by_side(rows[["DriversKilled", "front", "rear", "VanKilled"]], "1969", "MS"),
    ),
    "weekly_births": births("W", "1982", 190),
    "weekly_pizzas": pizzas("W", "2015-01-05", 50),
    "stocks": Panel(
        "datasets::EuStockMarkets",
        "amount",
        "series @date value",
        lambda rows: side_by_side(rows[:750:5], "1991-07-01", "7D"),
    ),
    "chicks": Panel("datasets::ChickWeight", "amount", "Chick @Time Diet weight", named("Diet")),
    "inmates": Panel("fpp2::prisonLF", "count", "series @date count", inmates),
    "jobs": Panel(
        "DAAG::jobs",
        "amount",
        "series @date value",
        lambda rows: side_by_side(rows.drop(columns="Date"), "1995", "MS"),
    ),
    "milk": Panel("nlme::Milk", "number", "Cow @Time Diet protein"),
    "daily_births": births("D", "1986-02-01", 112),
    "daily_pizzas": pizzas("D", "2015-03-01", 90),
    "flights": Panel(
        "nycflights13::flights",
        "count",
        "dest @date flights",
        lambda rows: totals(dated_flights(rows), "dest", "flights", "D", "2013-07-08", 98),
    ),
    "delays": Panel("nycflights13::flights", "number", "carrier @date dep_delay", delays),
    "temperatures": Panel(
        "mosaicData::Weather",
        "number",
        "city @date avg_temp",
        lambda rows: with_dates(rows).query("date < '2017-08'"),
    ),
}

TUNING = GROUPED | YEARLY | WITHIN_YEARS
