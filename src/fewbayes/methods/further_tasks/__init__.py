"""The posterior over an episodic method's weights, which is the prior for further tasks."""
