"""The core names that plugins may import; see docs/plugins.md. Separate modules keep each import cheap."""
