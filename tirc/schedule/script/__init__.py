"""The `.sched` file: reading and replaying one, and writing one from the steps that were taken."""
