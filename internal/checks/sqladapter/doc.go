// Package sqladapter shows that adapters/breakersql damages nothing that it guards, on a real PostgreSQL and a real
// MariaDB. How it rides out their outages is tested in package postgres.
package sqladapter
