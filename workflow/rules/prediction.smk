rule new_domain:
    """The target of `probegeom predict`: what a report would wait for, without the report."""
    input:
        schedule.jobs["studies"][schedule.study.name].needs,
