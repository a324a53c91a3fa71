"""How large a table may be. Each limit is met before the rest of the file is read."""

from cpo_tutorial.errors import InputError

LIMITS = {
    "rows": 1_000_000,
    "columns": 5_000,
    "cells": 50_000_000,
    "merged cells": 1_000_000,
    "bytes": 1_000_000_000,
}


def check_limit(unit: str, count: int) -> None:
    if count > LIMITS[unit]:
        raise InputError(
            f"The table has more than {LIMITS[unit]:,} {unit}, the limit. Use a part of it."
        )
