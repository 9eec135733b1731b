"""What a handler's context offers: notices, requests, spreadsheets and download links."""
