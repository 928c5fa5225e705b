methods: [shrunk]
