"""What a run writes: its folder, videos, pictures and report, and exports."""
