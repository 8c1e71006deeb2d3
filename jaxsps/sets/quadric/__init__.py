"""Sets that are cut out by quadrics, and so have closed-form geometry."""
