package breakersql_test

import (
	"context"
	"database/sql/driver"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

// notWrapped are the interfaces of package driver that the wrapper has no need of.
var notWrapped = []string{
	"Driver", "DriverContext", "Result", "Valuer", "ValueConverter", // their values pass through untouched
	"Execer", "Queryer", // it calls these from ExecContext and QueryContext, which database/sql prefers
}

// driverInterfaces reads the running toolchain's source, and returns each interface's own methods.
func driverInterfaces(r rig) map[string][]string {
	pkg, err := build.Import("database/sql/driver", "", 0)
	r.must(err)
	interfaces := map[string][]string{}
	for _, name := range pkg.GoFiles {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(pkg.Dir, name), nil, 0)
		r.must(err)
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok || !spec.Name.IsExported() {
				continue
			}
			if declared, ok := spec.Type.(*ast.InterfaceType); ok {
				for _, field := range declared.Methods.List {
					for _, method := range field.Names {
						interfaces[spec.Name.Name] = append(interfaces[spec.Name.Name], method.Name)
					}
				}
			}
		}
	}
	return interfaces
}

// When this fails with a new Go, pass the interface on, and give the stub its methods.
func TestEveryInterfaceOfPackageDriverIsPassedOn(t *testing.T) {
	r, ctx := newRig(t, settings{}), context.Background()
	var wrappers []any
	for _, inner := range []driver.Connector{r.stub, &oldDriver{}} {
		connector := breakersql.Connector(inner, r.cb)
		conn, err := connector.Connect(ctx)
		r.must(err)
		defer conn.Close()
		tx, err := conn.(driver.ConnBeginTx).BeginTx(ctx, driver.TxOptions{})
		r.must(err)
		stmt, err := conn.Prepare("")
		r.must(err)
		rows, err := stmt.(driver.StmtQueryContext).QueryContext(ctx, nil)
		r.must(err)
		wrappers = append(wrappers, connector, conn, tx, stmt, rows)
	}

	interfaces := driverInterfaces(r)
	if len(interfaces["Conn"]) == 0 {
		t.Fatalf("found only %v", interfaces)
	}
	for name, methods := range interfaces {
		hasThem := func(wrapper any) bool {
			lacks := func(method string) bool { return !reflect.ValueOf(wrapper).MethodByName(method).IsValid() }
			return !slices.ContainsFunc(methods, lacks)
		}
		if !slices.Contains(notWrapped, name) && !slices.ContainsFunc(wrappers, hasThem) {
			t.Errorf("the wrapper hides driver.%s", name)
		}
	}
}
