"""Teams of processes that run one program in step. They move flat arrays, and know no model."""
