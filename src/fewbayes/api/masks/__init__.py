"""The posterior and the prediction of a task whose labels are masks."""
