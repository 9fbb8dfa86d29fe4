"""Public holidays come from the `holidays` package, by a place's code."""

import numpy as np
import pytest

from fewbayes import InputError
from fewbayes.core.public_holidays import place_code, public_holidays


def names_on(day, place):
    year, number = int(day[:4]), np.datetime64(day).astype(int)
    return [name for each, name in public_holidays(place, range(year, year + 1)) if each == number]


def test_moving_holidays_are_found_in_order():
    found = public_holidays("de", range(2023, 2025))
    assert found == sorted(found)
    assert names_on("2023-04-10", "de") == names_on("2024-04-01", "DE") == ["Easter Monday"]
    assert public_holidays("DE", range(0)) == []


def test_a_day_with_two_holidays_has_both():
    assert names_on("2008-05-01", "DE") == ["Ascension Day", "Labor Day"]


def test_a_part_adds_its_own():
    assert names_on("2024-01-06", "de-by")
    assert not names_on("2024-01-06", "DE")
    assert [place_code(each) for each in ("us-ca", "usa", "US_California")] == ["US-CA", "US", "US-CA"]


@pytest.mark.parametrize("place", ["DE", "US", "GB", "CA", "JP"])
def test_names_do_not_follow_the_locale(place, monkeypatch):
    usual = public_holidays(place, range(2024, 2025))
    for language in ("th", "uk", "de"):
        monkeypatch.setenv("LANGUAGE", language)
        assert public_holidays(place, range(2024, 2025)) == usual


@pytest.mark.parametrize("place", ["Germany", "XX", "", "US-XX", "US-", "NYSE", "utils"])
def test_an_unknown_place_says_how_to_list_them(place):
    with pytest.raises(InputError, match="list_supported_countries"):
        public_holidays(place, range(2024, 2025))
