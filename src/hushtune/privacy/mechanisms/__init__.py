"""Every function that clips and adds noise. Nothing outside `privacy` calls the sampler."""
