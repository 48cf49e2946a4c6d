"""The calendar, in plain arithmetic on days, weeks and months counted from 1970, so that it also runs on a tape."""

from __future__ import annotations

import time
from datetime import date

import numpy as np

from envdiff.base.spelling import FIRST_DAY, LAST_DAY, ORIGIN
from envdiff.base.values import Type, monday_of
from envdiff.library.registry import Rule, define
from envdiff.tape.nodes import Operand
from envdiff.tape.primitives import equal, floor, is_whole, no_gradient

# Counted from a 1st of March, the leap day comes last and months follow a pattern of 153 days in 5.
_DAYS_FROM_MARCH_OF_YEAR_0 = 719468.0
_DAYS_IN_400_YEARS = 146097.0


def week_of(date: Operand) -> Operand:
    return floor((date + 3.0) / 7.0)


def month_of(date: Operand) -> Operand:
    days = date + _DAYS_FROM_MARCH_OF_YEAR_0
    century = floor((4.0 * days + 3.0) / _DAYS_IN_400_YEARS)
    days = days - floor(century * _DAYS_IN_400_YEARS / 4.0)
    year = floor((4.0 * days + 3.0) / 1461.0)
    days = days - floor(year * 365.25)
    return (100.0 * century + year - 1970.0) * 12.0 + floor((5.0 * days + 2.0) / 153.0) + 2.0


def start_of(month: Operand) -> Operand:
    since_march = month - 2.0 + 1970.0 * 12.0
    year = floor(since_march / 12.0)
    leap_days = floor(year / 4.0) - floor(year / 100.0) + floor(year / 400.0)
    in_year = floor((153.0 * (since_march - 12.0 * year) + 2.0) / 5.0)
    return 365.0 * year + leap_days + in_year - _DAYS_FROM_MARCH_OF_YEAR_0


def _month(year: Operand, number: Operand) -> Operand:
    return (year - 1970.0) * 12.0 + number - 1.0


def _year(month: Operand) -> Operand:
    return floor(month / 12.0) + 1970.0


def _month_number(month: Operand) -> Operand:
    return month - 12.0 * floor(month / 12.0) + 1.0


def _week_year(week: Operand) -> Operand:
    return _year(month_of(monday_of(week) + 3.0))  # a week belongs to the year of its Thursday


def _week(year: Operand, number: Operand) -> Operand:
    return week_of(start_of(_month(year, 1.0)) + 3.0) + number - 1.0  # the 4th of January is in week 1


def _week_number(week: Operand) -> Operand:
    return week - _week(_week_year(week), 1.0) + 1.0


def _whole_within(x: Operand, low: Operand, high: Operand) -> Operand:
    return is_whole(x) & (x >= low) & (x <= high)


_YEAR = Rule(lambda year: _whole_within(year, 1.0, 9999.0), "the year must be a whole number from 1 to 9999")
_MONTH = Rule(lambda month: _whole_within(month, 1.0, 12.0), "the month must be a whole number from 1 to 12")
_ZONE = Rule(lambda hours: (hours >= -12.0) & (hours <= 14.0), "the hours must be from -12 to 14")
_DAY = Rule(
    lambda year, month, day: _whole_within(
        day, 1.0, start_of(_month(year, month) + 1.0) - start_of(_month(year, month))
    ),
    "that month has no such day",
)
_WEEK = Rule(
    lambda year, number: is_whole(number) & equal(_week_year(_week(year, number)), year), "that year has no such week"
)

define("date(year, month, day) -> date", "A date.", _YEAR, _MONTH, _DAY)(
    lambda year, month, day: no_gradient(start_of(_month(year, month)) + day - 1.0)
)
define("week(year, number) -> week", "An ISO week.", _YEAR, _WEEK)(_week)
define("month(year, month) -> month", "A month.", _YEAR, _MONTH)(_month)
define("week(d: date) -> week", "The ISO week that holds a date.")(week_of)
define("month(d: date) -> month", "The month that holds a date.")(month_of)
define("year(d: date)", "The year.")(lambda d: _year(month_of(d)))
define("year(m: month)", "The year.")(_year)
define("year(w: week)", "The ISO year, which is that of the week's Thursday.")(_week_year)
define("monthNum(d: date)", "The month's number, from 1 to 12.")(lambda d: _month_number(month_of(d)))
define("monthNum(m: month)", "The month's number, from 1 to 12.")(_month_number)
define("weekNum(d: date)", "The ISO week's number, from 1 to 53.")(lambda d: _week_number(week_of(d)))
define("weekNum(w: week)", "The ISO week's number, from 1 to 53.")(_week_number)
define("monday(d: date) -> date", "The Monday that starts the week.")(lambda d: monday_of(week_of(d)))
define("monday(w: week) -> date", "The Monday that starts the week.")(monday_of)
define("monthStart(d: date) -> date", "The first day of the month.")(lambda d: start_of(month_of(d)))
define("monthStart(m: month) -> date", "The first day of the month.")(start_of)
define("monthEnd(d: date) -> date", "The last day of the month.")(lambda d: start_of(month_of(d) + 1.0) - 1.0)
define("monthEnd(m: month) -> date", "The last day of the month.")(lambda m: start_of(m + 1.0) - 1.0)
define("yearStart(d: date) -> date", "The 1st of January.")(lambda d: start_of(_month(_year(month_of(d)), 1.0)))
define("yearEnd(d: date) -> date", "The 31st of December.")(lambda d: start_of(_month(_year(month_of(d)), 13.0)) - 1.0)
define("today() -> date", "Today, on this computer's clock.")(lambda: np.float64(date.today().toordinal() - ORIGIN))
define("today(hours) -> date", "Today, in the time zone that is this many hours ahead of UTC.", _ZONE)(
    lambda hours: floor((time.time() / 3600.0 + no_gradient(hours)) / 24.0)
)

# From a date to each calendar type.
FROM_DATE = {Type.DATE: lambda date: date, Type.WEEK: week_of, Type.MONTH: month_of}


def _define_shifts(type_: Type) -> None:
    first, last = (float(FROM_DATE[type_](np.float64(day))) for day in (FIRST_DAY, LAST_DAY))
    message = "a shift must be a whole number, and stay within the years 1 to 9999"
    later = Rule(lambda a, b: _whole_within(a + b, first, last), message)
    earlier = Rule(lambda a, b: _whole_within(a - b, first, last), message)
    define(f"+(a: {type_}, b) -> {type_}", "Shifts.", later)(lambda a, b: a + b)
    define(f"+(a, b: {type_}) -> {type_}", "Shifts.", later)(lambda a, b: a + b)
    define(f"-(a: {type_}, b) -> {type_}", "Shifts back.", earlier)(lambda a, b: a - b)
    define(f"-(a: {type_}, b: {type_})", "How far apart they are.")(lambda a, b: a - b)


for _type in FROM_DATE:
    _define_shifts(_type)
