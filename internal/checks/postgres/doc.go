// Package postgres tests fleet/sqlstore and adapters/breakersql with real drivers and a real PostgreSQL. Those
// packages are in the root module, which cannot require a driver.
package postgres
