"""What only a page needs: its audio, its charts and the templates."""
