"""Where the playbooks, data and manual are: inside the package when installed, beside it in a checkout."""

from pathlib import Path

PACKAGES = Path(__file__).resolve().parent.parent
_INSTALLED = PACKAGES / "lobesctl" / "bundled"

ROOT = _INSTALLED if _INSTALLED.is_dir() else PACKAGES
DATA = ROOT / "group_vars" / "all"
DOCS = ROOT / "docs"
PLAYBOOKS = ROOT / "playbooks"
TEMPLATES = ROOT / "templates"
AGENT = PACKAGES / "agent"
DEMO_INVENTORY = ROOT / "inventory" / "local.yml"
