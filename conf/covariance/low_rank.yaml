methods: [low_rank]
