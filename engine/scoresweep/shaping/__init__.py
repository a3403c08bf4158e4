"""Steps between a source and the engine: late labels, bins and one row per entity."""
