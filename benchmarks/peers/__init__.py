"""The tools that evocell is compared with. They run in their own environments, without evocell."""

import time

# This module is imported before torch, so a peer's time includes its imports.
START_TIME = time.monotonic()
