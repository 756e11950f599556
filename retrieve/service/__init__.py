"""The HTTP service and its page.

    caller → guard → app → batching → versions → a searcher, in a Ray Serve replica

All but the last run in the process that was started, which is the only one that callers can reach.
"""
