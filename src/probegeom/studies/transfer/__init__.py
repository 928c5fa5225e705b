"""Does the similarity of two probes predict how one does on the other's domain?"""
