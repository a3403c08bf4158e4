"""The HTML report and the notebook plots: what to show of the results, and how to draw it."""
