"""Many simulated records, or many sign realisations, at once."""
