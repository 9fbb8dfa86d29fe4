"""What a column's name suggests. Each pattern is matched against `name_words`."""

import re

_TIME_UNIT = r"(?:second|minute|hour|day|week|month|quarter|year)"
_TIME = (
    rf"(?:{_TIME_UNIT}|t|time|timestamp|timepoint|timestep|step|period|visit|wave|epoch|session|wk|yr|qtr)"
)

ID = re.compile(r"(?:.* )?(?:id|uuid|guid|identifier)|id .*")
# As in schoolid, but not paid, valid or steroid.
JOINED_ID = re.compile(
    r"(?!.*(?:acid|[mplr]aid|bid|avid|fluid|grid|humid|hybrid|kid|lipid|liquid|oid|ovid|rapid|solid|valid)$)"
    r"(?:.* )?[a-z]{2,}id|(?:.* )?(?:zip|zipcode|postcode|sku|fips|isbn|barcode)"
)
COUNTER = re.compile(
    r"|unnamed \d+|index|idx|level 0|rownames?|key|no|nr|num|number|obs|observation"
    r"|(?:row|line|record|serial|case|entry)(?: (?:no|nr|num|number|index|names))?|s[lr]? no"
)
ENTITY = re.compile(
    r"item|product|store|shop|school|teacher|lecturer|student|pupil|rater|judge|subject|patient|doctor|person"
    r"|participant|customer|user|movie|film|firm|hospital|clinic|site|district|county"
)
SERIAL = re.compile(r".* (?:no|nr|number|code|key|ref)")
AXIS = re.compile(
    rf"\b(?:{_TIME_UNIT}|x|t|time|timestamp|date|age|step|period|epoch|cycle|trial|visit|dose|depth|position"
    r"|distance)s?\b"
)
TIME = re.compile(
    rf"(?:(?:fiscal|financial|calendar|academic|school|study|survey|elapsed|follow up|time) )?"
    rf"(?:{_TIME}|date|days|weeks|months)"
    r"(?: (?:no|nr|num|number|index|idx|point|of year|since .*|s|ms|min|h))?"
)
MAYBE_TIME = re.compile(rf"\b(?:{_TIME}|age|cycle|trial|round|occasion)s?\b")
DATE = re.compile(r"\b(?:date|datetime|when)\b")
MONTH = re.compile(r"month|period|date|yyyymm|\bym\b")
WEEK = re.compile(r"week|wk|yyyyww|woche|semaine|semana|\b(?:yw|kw|cw)\b")
MAYBE_DURATION = re.compile(r"(?:.* )?(?:time|period|visit|days|weeks|months)(?: (?:s|ms|min|h))?")
INNER_GROUP = re.compile(
    r"(?:class|classroom|section|room|ward|team|group|unit|plot|subplot|cage|tank|batch|litter|line)"
    r"(?: ?(?:id|no|nr|num|number))?"
)
MEASURED = re.compile(
    r"\b(?:rating|score|star|grade|rank|scale|level|pain|age|temp|temperature|weight|pressure|price|rate)s?\b"
)
BIRTH = re.compile(r"birth|\b(?:born|dob)\b")


def name_words(name: str) -> str:
    """'patientID' and 'Patient_Id' are both 'patient id'."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
