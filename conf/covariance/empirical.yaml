methods: [empirical]
