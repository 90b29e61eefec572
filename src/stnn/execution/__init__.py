"""Running a validated search: validate → plan → execute → engine → merge.

`search.Search` cuts the queries into requests. For each, `planner.plan.create_plan` lists steps, and
`executor.execute_plan` builds their engines, runs them and merges their results.
"""
