"""From a report to a decision: validation, stability margins and changes."""
