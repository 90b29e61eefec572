"""Search engines. Each implements `engines.base.Engine` and gives the same answers."""
