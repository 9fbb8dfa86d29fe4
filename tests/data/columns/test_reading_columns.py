"""Columns that hold more than clean numbers: identifiers, units, limits, codes and copies."""

import numpy as np
import pandas as pd
import pytest

from fewbayes.core.errors import InputError
from fewbayes.data.columns.duplicates import duplicate_rows
from fewbayes.data.columns.roles import Roles
from fewbayes.data.columns.schema_inference import infer_schema
from fewbayes.data.files.reading import ReadOptions, open_table, read


def schema_of(data, shrink=False, **roles):
    return infer_schema(
        open_table(data), Roles(**{"target": "weight", "task": "patient"} | roles), shrink=shrink
    )


def titles(schema):
    return {feature.name: feature.title for feature in schema.features}


@pytest.mark.parametrize("name", ["itemid", "SchoolID", "teacher_id", "zip", "store no"])
def test_numbers_named_and_spread_like_an_identifier_are_categories(visits, caplog, name):
    frame = visits.assign(**{name: np.arange(30) % 17 + 100})
    assert schema_of(frame, shrink=True).grouping_columns == (name,)
    assert f"{name!r} is read as categories" in caplog.text


@pytest.mark.parametrize("name", ["paid", "uric acid", "humid", "week no", "thyroid"])
def test_quantities_with_such_names_stay_numbers_unless_named_as_categories(visits, name):
    frame = visits.assign(**{name: np.arange(30) % 17 + 100})
    assert titles(schema_of(frame))[name] == "Numbers"
    assert titles(schema_of(frame, categories=[name]))[name] == "Categories"


def test_a_plain_noun_is_an_identifier_only_with_many_repeated_values(visits):
    frame = pd.concat([visits] * 3, ignore_index=True).assign(
        item=np.arange(90) % 41, school=np.arange(90) % 17
    )
    assert titles(schema_of(frame)) == {"week": "Numbers", "item": "Categories", "school": "Numbers"}


def test_a_category_may_have_thousands_of_levels():
    rows = np.arange(6000)
    frame = pd.DataFrame(
        {"patient": rows % 7, "item": [f"i{row // 2}" for row in rows], "weight": rows + 0.5}
    )
    schema = schema_of(frame, shrink=True)
    assert (schema.width, len(set(schema.groupings(open_table(frame))["item"]))) == (0, 3000)


@pytest.mark.parametrize("names", [[1, 2, 3], ["A", "B", "C"], ["class 1", "class 2", "class 3"]])
def test_tasks_numbered_afresh_are_noted_and_can_be_nested(caplog, names):
    rows = np.random.default_rng(0).permutation(60)
    frame = pd.DataFrame({"school": rows // 12, "class": np.array(names)[rows % 3], "weight": rows + 0.5})
    assert len(set(schema_of(frame, task=["school", "class"]).tasks(open_table(frame)))) == 15
    assert not caplog.text
    schema_of(frame, task="class")
    assert "task=['school', 'class']" in caplog.text


def test_tasks_that_share_a_dose_or_a_week_are_not_nested(visits, caplog):
    schema_of(visits.assign(dose=visits.week % 2 + 0.5, arm=["a", "b"] * 15))
    assert not caplog.text


def test_a_class_made_of_other_classes_is_noted(visits, caplog):
    schema_of(visits.assign(weight=["lost", "refund", "in/out"] * 10))
    assert not caplog.text
    schema_of(visits.assign(weight=["lost", "refund", "lost;refund"] * 10))
    assert "'lost;refund'" in caplog.text
    assert "A row has one label" in caplog.text


@pytest.mark.parametrize(
    "form", ["{} kg", "{}lb", "{} mmol/L", "{}°C", "{} widgets", "{} m²", "{} fl oz", "{} K"]
)
def test_a_unit_in_every_cell_is_read_past(saved, visits, form):
    typed = visits.weight.map(form.format)
    path = saved(visits.assign(weight=typed.where(visits.week < 5), dose=typed).to_csv(index=False))
    for table in (open_table(path), open_table(read(path))):
        schema = schema_of(table)
        values, labelled = schema.targets(table)
        assert values[labelled].tolist() == visits.weight[visits.week < 5].tolist()
        assert schema.features[-1].read(table).tolist() == visits.weight.tolist()
        assert schema.target_column.unit == form[2:].strip()


@pytest.mark.parametrize("column", ["weight", "dose"])
def test_mixed_units_are_refused_with_a_row_of_each(visits, column):
    typed = visits.weight.map("{} kg".format)
    with pytest.raises(InputError, match=r"index 7.*'150 lb'.*index 0.*kg'.*one unit"):
        schema_of(visits.assign(**{column: typed.mask(visits.index == 7, "150 lb")}))
    schema, later = (
        schema_of(visits.assign(**{column: typed})),
        open_table(visits.assign(**{column: "150 lb"})),
    )
    with pytest.raises(InputError, match="'150 lb', where a number in kg is expected"):
        (schema.targets if column == "weight" else schema.inputs)(later)


@pytest.mark.parametrize(
    "levels",
    [
        ["<6m", ">6m"],
        ["5 mg", "10 mg", "placebo"],
        ["4 or less hours", "5 hours", "6 hours"],
        ["<5 kg", "5-9 kg", "10+ kg"],
        ["2 weeks", "6 months", "1 year"],
        ["3A", "3B", "4A"],
        ["1st", "2nd", "3rd"],
    ],
)
def test_levels_that_resemble_quantities_stay_categories(visits, levels):
    assert titles(schema_of(visits.assign(arm=np.resize(levels, 30))))["arm"] == "Categories"


@pytest.mark.parametrize(("form", "share"), [("{}", 0.1), ("{}", 0.7), ("{} mg", 0.1)])
def test_a_limit_is_read_in_the_target_and_named_elsewhere(visits, form, share):
    typed = visits.weight.astype(str).mask(visits.index < 30 * share, "<0.1").map(form.format)
    with pytest.raises(InputError, match=r"index 0.*'<0.1.*a limit, not a value"):
        schema_of(visits.assign(dose=typed))
    limited = visits.assign(weight=typed)
    schema, is_limit = schema_of(limited), visits.index < 30 * share
    np.testing.assert_allclose(schema.targets(open_table(limited)).values, visits.weight.mask(is_limit, 0.1))
    assert (schema.sides(open_table(limited)) < 0).tolist() == is_limit.tolist()


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["59:00", "1:00:50", "58:30"], [59, 60 + 5 / 6, 58.5]),
        (["9:30", "1:10:00", "45:00"], [9.5, 70, 45]),
        (["1:59.7", "2:03.0"], [1.995, 2.05]),
        (["13:30", "13:45:36"], [13.5, 13.76]),
        (["1h 30m", "45 min", "2 h 15 min 30 s"], [90, 45, 135.5]),
    ],
)
def test_durations_are_read_in_one_unit(cells, numbers):
    np.testing.assert_allclose(read({"finish": cells})["finish"], numbers)


def test_a_duration_with_two_readings_is_refused():
    with pytest.raises(InputError, match="hours and minutes or minutes and seconds"):
        read({"finish": ["5:00", "1:00:50"]})


@pytest.mark.parametrize("code", [-999, 9999, -99, 999.9])
def test_a_code_for_missing_is_named_with_the_flag(visits, caplog, code):
    coded = visits.weight.mask(visits.index % 10 == 3, code)
    with pytest.raises(InputError, match=f"index 3.*3 rows.*--missing '?{code}"):
        schema_of(visits.assign(weight=coded))
    table = open_table(visits.assign(weight=coded), ReadOptions(missing=str(code)))
    assert schema_of(table).targets(table).labelled.sum() == 27
    schema_of(visits.assign(pulse=coded))
    assert "column 'pulse'" in caplog.text


def test_a_negative_code_shows_beside_any_range_of_positive_amounts(visits):
    with pytest.raises(InputError, match="--missing -999"):
        schema_of(visits.assign(weight=[-999, -999, *range(0, 28_000, 1000)]))


@pytest.mark.parametrize(
    "values", [[0.1, 1.5, 5, 10, 42.195], [0, 1, 2, 3, 4, 40], [80, 90, 95, 99], [-9, -4, 0, 3]]
)
def test_far_values_that_are_no_codes_get_no_note(visits, caplog, values):
    schema_of(visits.assign(distance=np.resize(values, 30)))
    assert not caplog.text


def copies_in(frame):
    return duplicate_rows(schema_of(frame), open_table(frame))


@pytest.mark.parametrize("rows", [[4], range(0, 30, 3), range(30), [*range(30)] * 3], ids=len)
@pytest.mark.parametrize("columns", [["patient", "week", "weight"], ["patient", "weight"]], ids=len)
def test_copied_rows_are_counted(visits, caplog, rows, columns):
    frame = pd.concat([visits, visits.iloc[list(rows)]], ignore_index=True)[columns]
    expected = len(rows) if "week" in columns or len(rows) > 1 else 0  # one tie may be chance
    assert np.flatnonzero(copies_in(frame)).tolist() == list(range(30, 30 + expected))
    assert (f"has {expected} exact duplicate" in caplog.text) == bool(expected)


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_equal_by_chance_are_not_copies(seed):
    random = np.random.default_rng(seed)
    task, arm = np.arange(300) // 10, random.integers(2, size=300)
    counts = random.poisson(np.exp(random.normal(0, 2, 30))[task])
    for target in (random.integers(1, 6, 300), counts, np.array(["no", "yes"])[arm]):
        frame = pd.DataFrame({"patient": task, "arm": arm, "weight": target})
        assert not copies_in(frame).any()
    dose = random.integers(60, size=300)
    assert not copies_in(frame.assign(dose=dose, weight=np.where(dose > 30, "high", "low"))).any()
    ratings = frame.assign(weight=random.integers(1, 6, 300))
    assert copies_in(pd.concat([ratings, ratings])).sum() == 300


def test_clean_real_tables_are_read_whole_and_without_alarm(shared_data, caplog):
    for name in ("depression", "ticks", "soup", "melanoma", "uk_firms"):
        table = open_table(shared_data / "wide" / f"{name}.csv")
        schema = schema_of(table, task=table.headers[0], target=table.headers[-1], kind="regression")
        assert not duplicate_rows(schema, table).any()
    assert not caplog.text
