"""Stand-ins for the vendors, each as strict as its documentation."""
