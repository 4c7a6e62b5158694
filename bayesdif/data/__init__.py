"""Files and frames in, validated responses and an audit out."""
