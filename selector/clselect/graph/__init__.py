"""Networks as graphs of layers and views, independent of any model format.

A frontend builds a `Graph`, `pipeline.plan_graph` turns it into a `Program`, and an `Executor` runs that.
"""
