"""Time zones as an IANA key or a fixed offset, which mean the same on every machine."""

import datetime
import re
import zoneinfo
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pandas as pd
from dateutil import tz


def serialize_time_zone(zone: datetime.tzinfo) -> list[Any]:
    """Return the library of `zone`, its IANA key, and else its offset in seconds and its name."""
    library = type(zone).__module__.split(".")[0]
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if key is None and (offset := zone.utcoffset(None)) is not None:
        return [library, None, offset.total_seconds(), zone.tzname(None)]
    if match := re.fullmatch(r"tzfile\('.*/zoneinfo/(.*)'\)", repr(zone)):  # dateutil 2 has no key attribute
        key = match[1]
    return [library, key if key and not key.startswith("/") else _find_equivalent_key(zone), None, None]


def _find_equivalent_key(zone: datetime.tzinfo) -> str:
    """Return the key of a zone with the same offsets, for `tzlocal()` or a zone that was read from a file."""
    zones = list(map(zoneinfo.ZoneInfo, sorted(zoneinfo.available_timezones() - {"localtime", "Factory"})))
    for frequency in "4001h", "121h", "5h":  # coarse samples discard most zones quickly
        instants = pd.date_range("1970", "2037", freq=frequency, tz="UTC")
        expected = instants.tz_convert(zone).tz_localize(None)
        matches = (each for each in zones if instants.tz_convert(each).tz_localize(None).equals(expected))
        if not (zones := list(matches)):
            raise TypeError(f"save cannot store the time zone {zone!r}; expected an IANA zone or an offset.")
    return zones[0].key


def build_time_zone(library: str, key: str | None, seconds: Any, name: Any) -> datetime.tzinfo:
    """Invert `serialize_time_zone`. Without pytz, its zones become those of the standard library."""
    pytz = import_module("pytz") if library == "pytz" and find_spec("pytz") else None
    if key is not None:
        zone = zoneinfo.ZoneInfo(key)  # unlike dateutil, it rejects a key that is a path
        return pytz.timezone(key) if pytz else (library == "dateutil" and tz.gettz(key)) or zone
    if pytz:
        return pytz.FixedOffset(int(seconds) // 60)
    if library == "dateutil":
        return tz.UTC if (name, seconds) == ("UTC", 0) else tz.tzoffset(name, seconds)
    unnamed_zone = datetime.timezone(offset := datetime.timedelta(seconds=seconds))
    return unnamed_zone if name in (None, unnamed_zone.tzname(None)) else datetime.timezone(offset, name)
