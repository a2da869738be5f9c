"""The public classes and functions: the only place that joins the layers."""
