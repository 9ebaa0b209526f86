"""What the tests of a chat's growth share."""

import json
import time

from privacy.encrypting import cli, rows

from resumable._entries import from_row

TEXT = "word " * 200


def stored():
    return sum(len(from_row(row).result or "") for row in rows())


def copies(text):
    return sum((from_row(row).result or "").count(text) for row in rows())


def prune(age="0s"):
    time.sleep(0.003)  # times are stored to the millisecond
    return json.loads(cli("prune", "--older-than", age, "--json"))["bytes"]
