methods: [diagonal]
