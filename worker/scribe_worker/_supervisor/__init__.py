"""The process that takes a job through dispatch, claim, run, settle and acknowledge."""
