methods: [oas]
