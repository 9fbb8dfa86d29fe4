"""Reading the files of Stata and SPSS."""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fewbayes.core.errors import InputError, import_extra
from fewbayes.core.feedback import note
from fewbayes.data.cells.limits import check_size


def read_stata(path: Path) -> pd.DataFrame:
    try:
        values = pd.read_stata(path, convert_categoricals=False)
    except (ValueError, KeyError, IndexError, EOFError, struct.error) as error:
        raise InputError(f"{path.name} cannot be read as a Stata file ({error}). Save it as CSV.") from None
    return _with_labels(values, _stata_labels(path, values), path.name)


def _stata_labels(path: Path, values: pd.DataFrame) -> dict[Any, dict[Any, str]]:
    """Each column's value labels. pandas tells which belong to a column only by converting it."""
    try:
        labelled = pd.read_stata(path).select_dtypes("category")
    except ValueError:
        note(f"{path.name} has one label for several values, so its columns are read without their labels.")
        return {}
    return {
        name: {
            value: word for value, word in zip(values[str(name)], words, strict=True) if isinstance(word, str)
        }
        for name, words in labelled.items()
    }


def read_spss(path: Path) -> pd.DataFrame:
    pyreadstat = import_extra("pyreadstat", "spss", f"{path.name} is an SPSS file. Reading one")
    try:
        values, about = pyreadstat.read_sav(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{path.name} cannot be read as an SPSS file ({error}). Save it as CSV.") from None
    return _with_labels(values, about.variable_value_labels, path.name)


def _with_labels(values: pd.DataFrame, labels: Mapping[Any, Mapping[Any, str]], name: str) -> pd.DataFrame:
    """A column takes its labels if every value has one. A scale labelled only at its ends stays numbers."""
    check_size(name, *values.shape)
    for column, words in labels.items():
        if values[column].dropna().isin(list(words)).all():
            values[column] = values[column].map(dict(words))
    return values
