"""The tables whose scores are published. They are for checking: no setting is chosen on them."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.tables.accuracy.tables import Recipe, long_form, quarters

Panel = partial(Recipe, calendar=True)


def station_riders(rows: pd.DataFrame) -> pd.DataFrame:
    recent = rows.assign(date=pd.to_datetime(rows["date"])).query("date >= '2016-03-01'").head(84)
    return recent.melt("date", rows.loc[:, "Austin":"California"].columns, "station", "riders")


def home_sales(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.query("2010 <= year < 2015")
    return rows.assign(month=pd.to_datetime(rows[["year", "month"]].assign(day=1)))


def film_ratings(rows: pd.DataFrame) -> pd.DataFrame:
    """Ratings of the forty films most often rated, rounded up to whole stars."""
    rows = rows[rows.title.isin(rows.title.value_counts().index[:40])]
    return rows.assign(rating=np.ceil(rows.rating))


MONTHS = {"bdi.pre": 0, "bdi.2m": 2, "bdi.4m": 4, "bdi.6m": 6, "bdi.8m": 8}
HOURS = {f"t{hours:g}": hours for hours in (0, 0.5, 1, 1.5, 2, 3, 4, 5)}

PUBLISHED = {
    "bilirubin": Recipe("survival::pbcseq", "amount", "id @day age sex trt bili"),
    "uk_firms": Recipe("plm::EmplUK", "amount", "firm @year wage capital emp"),
    "gdp": Panel("gapminder::gapminder", "amount", "country @year continent gdpPercap"),
    "exercise": Recipe("carData::Blackmore", "amount", "subject @age group exercise"),
    "rice": Recipe("plm::RiceFarms", "amount", "id size seed urea totlabor varieties goutput"),
    "house_prices": Recipe("modeldata::Sacramento", "amount", "zip beds baths sqft type price"),
    "violent_crime": Panel("AER::Guns", "amount", "state @year law violent"),
    "station_riders": Panel("modeldata::Chicago", "amount", "station @date riders", station_riders),
    "hotel_takings": Panel(
        "fpp3::aus_accommodation",
        "amount",
        "State @Date Takings",
        lambda rows: rows.assign(Date=quarters(rows.Date)).query("Date >= '2006'"),
    ),
    "seizures": Recipe("MASS::epil", "count", "subject @period trt age y"),
    "ticks": Recipe("lme4::grouseticks", "count", "LOCATION HEIGHT YEAR TICKS"),
    "doctor_visits": Recipe("COUNT::rwm5yr", "count", "id @year age female hhninc docvis"),
    "home_sales": Panel("ggplot2::txhousing", "count", "city @month sales", home_sales),
    "hepatitis": Panel(
        "dslabs::us_contagious_diseases",
        "count",
        "state @year population count",
        lambda rows: rows.query("disease == 'Hepatitis A' and 1975 <= year <= 1995"),
    ),
    "melanoma": Recipe("mlmRev::Mmmec", "count", "region expected uvb deaths"),
    "arthritis": Recipe("multgee::arthritis", "scale", "id @time sex age trt y"),
    "soup": Recipe("ordinal::soup", "scale", "RESP PRODID DAY GENDER SURENESS"),
    "film_ratings": Recipe("dslabs::movielens", "scale", "userId title rating", film_ratings),
    "depression": Recipe(
        "HSAUR::BtheB",
        "scale",
        "id @month drug length treatment bdi",
        partial(long_form, times=MONTHS, time="month", target="bdi"),
    ),
    "pass_rates": Panel("wooldridge::mathpnl", "scale", "distid @year lunch enrol math4"),
    "spruce": Recipe("nlme::Spruce", "number", "Tree @days plot logSize"),
    "dialyzer": Recipe("nlme::Dialyzer", "number", "Subject @pressure QB rate"),
    "pupil_maths": Recipe(
        "mlmRev::egsingle",
        "number",
        "childid @year schoolid female math",
        lambda rows: rows.assign(schoolid="s" + rows.schoolid.astype(str)),
    ),
    "phosphate": Recipe(
        "HSAUR::phosphate",
        "number",
        "id @hours group level",
        partial(long_form, times=HOURS, time="hours", target="level"),
    ),
    "radon": Recipe("HLMdiag::radon", "number", "county basement uranium log.radon"),
    "sleepstudy": Recipe("lme4::sleepstudy", "number", "Subject @Days Reaction"),
    "theoph": Recipe("datasets::Theoph", "amount", "Subject @Time Wt Dose conc"),
}
