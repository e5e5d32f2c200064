use super::*;

/// The names, with `-` before those that are skipped.
fn listed(source: &str) -> String {
    let show = |test: declared::Declared| format!("{}{}", if test.skipped { "-" } else { "" }, test.name);
    declared(source).into_iter().map(show).collect::<Vec<_>>().join("|")
}

#[test]
fn python() {
    let source = r#"
"""
def test_quoted(): pass
"""
# def test_commented(): pass
@pytest.mark.skipif(
    WINDOWS, reason="no"
)
def test_a(): pass
@pytest.mark.parametrize("skip", [1])
async def test_b(skip):
    # pytest.skip()
    def test_inner(): pass
@unittest.skip("later")
class Old(TestCase):
    def test_c(self): pass
class New(TestCase):
    def test_d(
        self,
    ):
        self.skipTest("no")
    def test_e(self): pass
    def helper(self): pytest.skip()
    @unittest.expectedFailure
    def test_f(self): pass
"#;
    assert_eq!(listed(source), "-test_a|test_b|-test_c|-test_d|test_e|-test_f");
}

#[test]
fn rust() {
    let source = "#[cfg(test)]\nfn helper() { test(\"x\", 1) }\n#[test]\n/// Why.\n#[ignore = \"slow\"]\nfn a() {}\n\
        #[tokio::test(\n    flavor = \"multi_thread\"\n)]\nasync fn b() {}\n// #[test]\n// fn c() {}\n\
        /*\n#[test]\nfn d() {}\n*/\n#[ignore] #[test] fn e() { let x = [1]; }\n#[rstest]\n#[case([1])]\nfn f() {}\n";
    assert_eq!(listed(source), "-a|b|-e|f");
}

#[test]
fn javascript() {
    let source = r#"
describe.skip('old', () => {
  it('a', () => {})

  describe('inner', () => { test("b", () => {}) })
})
describe('new', () => {
  it('it\'s c', () => { /x/.test('no'); log("it('no')"); glob('src/*') })
  // it('commented', () => {})
  /* it('commented', () => {}) */
  it.skip(`d`, () => {}); xit('e', f); xtest('f', f); test.todo('g')
  test('h', { skip: true }, () => {})
  test('i', { skip: false }, () => { const options = { skip: true } })
  test(
    'j',
    async (t) => { await t.test('k', f) })
  it.each([1, 2])('l %i', f)
})
"#;
    assert_eq!(listed(source), "-a|-b|it's c|-d|-e|-f|-g|-h|i|j|k|l %i");
}

#[test]
fn go() {
    let source = "func TestMain(m *testing.M) {}\nfunc TestA(t *testing.T) {\n\tt.Skip(\"no\")\n}\n\
        func TestB(t *testing.T) {\n\t// t.Skip()\n}\nfunc Testify(t *testing.T) { t.Skip() }\n// func TestC(\n";
    assert_eq!(listed(source), "-TestA|TestB");
}
