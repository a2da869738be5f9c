"""The comparison with other tools: its measurements, and the table and plot that are made from them."""
