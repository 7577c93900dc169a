"""Store a failed case as a folder, and replay it. docs/bundles.md describes the format."""
