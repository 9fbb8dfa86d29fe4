"""The public holidays of a country or of a part of one, from the `holidays` package."""

import datetime
import re

from fewbayes.core.errors import InputError, listing

_EPOCH = datetime.date(1970, 1, 1)
_HOW_TO_LIST = 'python -c "import holidays; print(holidays.list_supported_countries())"'


def public_holidays(place: str, years: range) -> list[tuple[int, str]]:
    """Sorted pairs of a day since 1970 and a name. A day with two holidays has two pairs."""
    import holidays

    country, part = _codes(place)
    # Unless a language is named, the package takes that of the machine's locale.
    blank = holidays.country_holidays(country, part)
    language = "en_US" if "en_US" in blank.supported_languages else blank.default_language
    calendar = holidays.country_holidays(country, part, years, expand=False, language=language)
    return sorted(((day - _EPOCH).days, name) for day in calendar for name in calendar.get_list(day))


def place_code(place: str) -> str:
    """The code as the package spells it, so 'us-ca' is 'US-CA'. An unknown place is refused."""
    return "-".join(filter(None, _codes(place)))


def _codes(place: str) -> tuple[str, str | None]:
    import holidays
    from holidays.registry import EntityLoader

    country, *rest = re.split("[-_]", place.strip(), maxsplit=1)
    if country.upper() not in EntityLoader.get_country_codes():
        raise InputError(
            f"There are no holidays for {place!r}. Give a country's code, such as 'DE', or that of a part, "
            f"such as 'US-CA'. To list them, run: {_HOW_TO_LIST}"
        )
    calendar = holidays.country_holidays(country.upper())
    parts = {each.casefold(): each for each in calendar.subdivisions}
    parts |= {name.casefold(): code for name, code in calendar.subdivisions_aliases.items()}
    if rest and rest[0].casefold() not in parts:
        known = f"Its parts are {listing(calendar.subdivisions, 20)}" if parts else "It has no parts"
        raise InputError(
            f"There are no holidays for the part {rest[0]!r} of {calendar.country!r}. {known}. "
            f"To list all countries and their parts, run: {_HOW_TO_LIST}"
        )
    return calendar.country, parts[rest[0].casefold()] if rest else None
