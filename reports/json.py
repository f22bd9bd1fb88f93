"""The whole result, as `result.schema.json` describes it."""

import json

from trtdoctor import Result


def render(result: Result) -> str:
    return json.dumps(result.to_dict(), indent=1) + "\n"
