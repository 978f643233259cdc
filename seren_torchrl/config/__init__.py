"""Settings: schema, presets, resolution and the stored form."""
