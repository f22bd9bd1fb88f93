"""Where trtdoctor keeps what it can do without."""

import os
from pathlib import Path


def cache_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("TRTDOCTOR_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("trtdoctor", appauthor=False, opinion=False))
