"""Store the layouts of the curated backbones. A test fails while the file is out of date."""

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.spaces.pretrained.curated_layouts import LAYOUTS_FILE, format_layouts
from evocell.spaces.pretrained.tracing import trace_layout

if __name__ == "__main__":
    LAYOUTS_FILE.write_text(format_layouts(map(trace_layout, CURATED_BACKBONES)), encoding="utf-8")
