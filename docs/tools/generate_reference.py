"""Write the generated pages of docs/reference/ from the code: python docs/tools/generate_reference.py"""

from pathlib import Path

from reference_commands import render_commands_page
from reference_python import render_python_page
from reference_settings import render_settings_page

from hushtune.engine.pipeline import PIPELINES

REFERENCE = Path(__file__).resolve().parents[1] / "reference"
HEADER = "<!-- Generated from the code. To update it, run: python docs/tools/generate_reference.py -->\n\n"


def render_pages() -> dict[Path, str]:
    """Return the text of every generated page, by its path."""
    pages = {f"settings/{name}.md": render_settings_page(name) for name in PIPELINES}
    pages["commands.md"] = render_commands_page()
    pages["python.md"] = render_python_page()
    return {REFERENCE / name: HEADER + text for name, text in pages.items()}


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
