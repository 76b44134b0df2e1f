"""One module per `Task.portfolio`, each with `build_portfolio(data: DataProfile) -> list[PortfolioEntry]`."""
