"""The whole result, as `result.schema.json` describes it."""

import json

from trtdoctor import Result


def render(result: Result) -> str:
    # A CI runner would obey `##[name]` in a file's name, even inside a string.
    return json.dumps(result.redacted().to_dict(), indent=1).replace("##", "#\\u0023") + "\n"
