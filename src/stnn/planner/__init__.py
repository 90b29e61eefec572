"""Every choice of engine, made from cost estimates. A plan is data, which the executor runs."""
