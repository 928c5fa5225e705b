include: "workflow/Snakefile"


# An included file cannot name the default target, except for a workflow that uses it as a module.
workflow.default_target = workflow.default_target or "all"
